# The decision record's volume. It is in no kustomization, so that `kubectl delete -k` spares it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: triad-record
spec:
  # Every replica writes its own files to it. By default Kubernetes applies no fsGroup to such a
  # volume, so choose a storage class that lets user 65532 write to the volume's root.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
