# deploy/README.md says what the cluster needs first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kernelgate
resources:
  - namespace.yaml
  - gateway.yaml
  - worker.yaml
  - autoscaling.yaml
images:
  - { name: kernelgate, newName: registry.example.com/kernelgate, newTag: "1" }
  - { name: kernelgate-complete, newName: registry.example.com/kernelgate-complete, newTag: "1" }
# Its name carries a digest, so a change here restarts the pods.
configMapGenerator:
  - name: settings
    literals:
      - KERNELGATE_PUBLIC_URL=https://gate.example.com
      - KERNELGATE_BEHIND_PROXY=true
      - KERNELGATE_CLUSTER__METRICS_PORT=9100
      # Beneath the volume, since the server must own its data directory.
      - KERNELGATE_DATA_DIR=/tmp/data
