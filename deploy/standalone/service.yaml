apiVersion: v1
kind: Service
metadata:
  name: triad
spec:
  # Headless. A cluster IP balances connections, so it would send all of a client's calls to one Pod.
  clusterIP: None
  selector:
    app.kubernetes.io/name: triad
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
