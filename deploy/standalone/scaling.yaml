apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: triad
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: triad}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: triad
spec:
  maxUnavailable: 1
  # A Pod that cannot load its bundle must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: triad
