package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// watchConfigMaps does what an informer does: it resumes a watch that has ended, and lists again only if the API server says so.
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
	go keepAsking(ctx, config, namespace)
	for version := ""; ; time.Sleep(100 * time.Millisecond) {
		if version == "" {
			version, err = listOnce(ctx, core.ConfigMaps(namespace))
		} else {
			version, err = watchOnce(ctx, core.ConfigMaps(namespace), version)
		}
		if err != nil {
			fmt.Println("trying again:", err)
		}
	}
}

func listOnce(ctx context.Context, configMaps corev1client.ConfigMapInterface) (version string, err error) {
	all, err := configMaps.List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	for _, one := range all.Items {
		fmt.Println("listed", one.Name)
	}
	return all.ResourceVersion, nil
}

// watchOnce returns the version to resume from, which is empty if that is too old for the API server.
func watchOnce(ctx context.Context, configMaps corev1client.ConfigMapInterface, version string) (string, error) {
	events, err := configMaps.Watch(ctx, metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		return version, err
	}
	defer events.Stop()
	fmt.Println("watching from", version)
	for event := range events.ResultChan() {
		one, isConfigMap := event.Object.(*corev1.ConfigMap)
		if !isConfigMap {
			err := apierrors.FromObject(event.Object)
			if apierrors.IsResourceExpired(err) {
				return "", err
			}
			return version, err
		}
		version = one.ResourceVersion
		fmt.Println("saw", one.Name)
	}
	return version, nil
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
	core, err := corev1client.NewForConfigAndClient(config, client)
	if err != nil {
		return err
	}
	_, err = core.ConfigMaps(namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	return err
}
