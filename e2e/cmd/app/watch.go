package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// watchConfigMaps lists once, and from then on only watches. So an event that it misses never shows in its log.
func watchConfigMaps(namespace string) error {
	ctx := context.Background()
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	first, err := core.ConfigMaps(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, one := range first.Items {
		fmt.Println("saw", one.Name)
	}
	go keepAsking(ctx, config, namespace)

	for version := first.ResourceVersion; ; time.Sleep(100 * time.Millisecond) {
		events, err := core.ConfigMaps(namespace).Watch(ctx, metav1.ListOptions{ResourceVersion: version})
		if err != nil {
			fmt.Println("cannot watch yet:", err)
			continue
		}
		fmt.Println("watching from", version)
		for event := range events.ResultChan() {
			one, isConfigMap := event.Object.(*corev1.ConfigMap)
			if !isConfigMap {
				fmt.Println("the watch has ended:", event.Object)
				continue
			}
			version = one.ResourceVersion
			if event.Type == watch.Added {
				fmt.Println("saw", one.Name)
			}
		}
	}
}

// keepAsking makes each request on a new connection, which is the harder case for a proxy that is being replaced.
func keepAsking(ctx context.Context, config *rest.Config, namespace string) {
	for ; ; time.Sleep(200 * time.Millisecond) {
		if err := askOnce(ctx, config, namespace); err != nil {
			fmt.Println("failed:", time.Now().Format(time.TimeOnly), err)
		}
	}
}

func askOnce(ctx context.Context, config *rest.Config, namespace string) error {
	client, closeIdle, err := ownConnection(config)
	if err != nil {
		return err
	}
	defer closeIdle()
	core, clientErr := corev1client.NewForConfigAndClient(config, client)
	if clientErr != nil {
		return clientErr
	}
	_, err = core.ConfigMaps(namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	return err
}
