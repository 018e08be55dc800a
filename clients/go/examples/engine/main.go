// Command engine is a small decision engine. It decides on a scored application, and asks the
// sidecar for the reasons for a decline.
//
// The decision never waits on the sidecar. A decline is stored first, with its inputs, score and
// digests, and stays stored until its reasons have been printed. Run with no application to
// fetch the reasons that are still owed.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	triad "triad.example/client"
	"triad.example/client/triadv1"
)

// application is what the engine's own scorer produced. A higher score is worse.
type application struct {
	// ID is what the sidecar's decision record is searched by.
	ID          string         `json:"id"`
	Features    triad.Features `json:"features"`
	RawScore    *float64       `json:"raw_score"`
	ModelDigest string         `json:"model_digest"`
	// Digest pins the approved wording and policy, so that a late letter reads as a prompt one would.
	Digest string `json:"digest,omitempty"`
	// Cutoff is the cutoff of the application's pricing tier, if it has one.
	Cutoff *float64 `json:"cutoff,omitempty"`
}

type engine struct {
	sidecar *triad.Client
	model   string
	cutoff  float64
	pending string // A folder stands in for the engine's database.
	out     io.Writer
}

func main() {
	e := engine{out: os.Stdout}
	address := flag.String("address", "127.0.0.1:50051", "the sidecar")
	flag.StringVar(&e.model, "model", "", "the model's name, if the sidecar holds several")
	flag.Float64Var(&e.cutoff, "cutoff", 0, "raw scores above this are declined")
	flag.StringVar(&e.pending, "pending", "pending", "the `folder` of declines that still lack reasons")
	flag.Parse()
	log.SetFlags(0)

	var err error
	if e.sidecar, err = triad.New(*address); err != nil {
		log.Fatal(err)
	}
	if flag.NArg() == 0 {
		err = e.catchUp(context.Background())
	}
	for _, path := range flag.Args() {
		err = errors.Join(err, e.decide(context.Background(), path))
	}
	if err = errors.Join(err, e.sidecar.Close()); err != nil {
		log.Fatal(err)
	}
}

func (e engine) decide(ctx context.Context, path string) error {
	scored, err := read(path)
	if err != nil {
		return err
	}
	if *scored.RawScore <= *cmp.Or(scored.Cutoff, &e.cutoff) {
		fmt.Fprintf(e.out, "%q: approved\n", scored.ID)
		return nil
	}
	stored, err := e.store(scored)
	if err != nil {
		return err
	}
	fmt.Fprintf(e.out, "%q: declined\n", scored.ID)
	return e.explain(ctx, stored)
}

func (e engine) catchUp(ctx context.Context) error {
	entries, err := os.ReadDir(e.pending)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".json" {
			err = errors.Join(err, e.explain(ctx, filepath.Join(e.pending, entry.Name())))
		}
	}
	return err
}

// explain prints a stored decline's reasons and deletes the decline, or says why it is kept.
func (e engine) explain(ctx context.Context, stored string) error {
	declined, err := read(stored)
	if err != nil {
		return err
	}
	response, err := e.sidecar.Explain(ctx, triad.Request{
		ID:          declined.ID,
		Model:       e.model,
		Features:    declined.Features,
		RawScore:    declined.RawScore,
		ModelDigest: declined.ModelDigest,
		Digest:      declined.Digest,
		Cutoff:      declined.Cutoff,
	})
	var kept string
	switch {
	case errors.Is(err, triad.ErrRecordFailed):
		kept = "the sidecar cannot write its decision record"
	case errors.Is(err, triad.ErrUnavailable), errors.Is(err, triad.ErrOverloaded), errors.Is(err, context.DeadlineExceeded):
		kept = "the sidecar is down or busy"
	case errors.Is(err, triad.ErrScoreMismatch), errors.Is(err, triad.ErrDigestMismatch):
		kept = "the sidecar holds another version, or disagrees about the score"
	case err != nil:
		kept = "a person must look: " + err.Error()
	case response.Model.Placeholder:
		kept = "the wording is a placeholder, not fit to mail"
	case response.Explanation.ReasonStatus != triadv1.ReasonStatus_REASON_STATUS_FOUND:
		kept = "a person must look: no true reason can be given"
	}
	if kept != "" {
		fmt.Fprintf(e.out, "%q: kept for later, as %s\n", declined.ID, kept)
		return nil
	}
	for _, reason := range response.Explanation.Reasons {
		if _, err := fmt.Fprintf(e.out, "%q: %s: %s\n", declined.ID, reason.Code, reason.Text); err != nil {
			return err
		}
	}
	return os.Remove(stored)
}

func (e engine) store(declined application) (string, error) {
	if err := os.MkdirAll(e.pending, 0o700); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(e.pending, "decline-")
	if err != nil {
		return "", err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(declined), file.Sync(), file.Close()); err != nil {
		return "", err
	}
	return file.Name() + ".json", os.Rename(file.Name(), file.Name()+".json")
}

func read(path string) (scored application, err error) {
	file, err := os.Open(path)
	if err != nil {
		return scored, err
	}
	defer file.Close()
	decoder := json.NewDecoder(file)
	decoder.UseNumber() // Stored numbers keep every digit.
	if decoder.Decode(&scored) != nil || scored.ID == "" || scored.RawScore == nil || scored.ModelDigest == "" {
		return scored, fmt.Errorf("%s is not a JSON object with id, features, raw_score and model_digest", path)
	}
	return scored, nil
}
