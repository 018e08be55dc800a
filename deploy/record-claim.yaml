# The decision record's volume. It is in no kustomization, so that `kubectl delete -k` spares it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: triad-record
spec:
  # Every replica writes its own files to it.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
