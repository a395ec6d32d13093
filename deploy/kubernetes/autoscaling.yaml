# Needs KEDA.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef: { name: worker }
  # Never 0: with no worker, code is refused and no queue forms.
  minReplicaCount: 2
  maxReplicaCount: 20
  triggers:
    # One worker for every 8 cells and runs that wait.
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://gateway.kernelgate.svc/healthz
        valueLocation: queued
        targetValue: "8"
    # Workers that just keep up leave the queue empty, and must not be taken away for it.
    - type: cpu
      metricType: Utilization
      metadata:
        value: "70"
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each removal moves that worker's sessions.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies:
            - { type: Pods, value: 1, periodSeconds: 120 }
