// Calls the standalone Service five times a second, for at most ten minutes, and prints each outcome.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	triad "triad.example/client"
)

func main() {
	client, err := triad.New("dns:///triad:50051",
		triad.WithTLS("ca.crt"), triad.WithClientCertificate("client.crt", "client.key"))
	if err != nil {
		log.Fatal(err)
	}
	request := triad.Request{Features: triad.Features{"debt": 1, "année": 0, "職業": "office"}}
	for end := time.Now().Add(10 * time.Minute); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		if _, err := client.Explain(context.Background(), request); err != nil {
			fmt.Println("lost:", err)
		} else {
			fmt.Println("answered")
		}
	}
}
