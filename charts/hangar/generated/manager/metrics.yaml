apiVersion: v1
kind: Service
metadata:
  name: hangar-metrics
  namespace: hangar-system
  labels:
    app.kubernetes.io/name: hangar
spec:
  selector:
    app.kubernetes.io/name: hangar
  ports:
  - {name: metrics, port: 8080, targetPort: metrics}
