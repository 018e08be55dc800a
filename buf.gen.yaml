# The Go client's code. scripts/generate runs this, and the other languages' generators.
version: v2
clean: true
inputs:
  - directory: protos
    paths:
      - protos/triad/v1
plugins:
  # Generated code needs a runtime at least as new as its plugin, so this is go.mod's minimum.
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.33.0]
    out: clients/go/triadv1
    opt: module=triad.example/client/triadv1
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: clients/go/triadv1
    opt: module=triad.example/client/triadv1
