// Command engine is a small decision engine. It decides on scored applications, and asks the
// sidecar about every one, approvals too, so that the record and the drift alerts see all applicants.
//
// The decision never waits on the sidecar. An application is stored first, with its cutoff and
// decision, and stays stored until its letter is ready or none is due. docs/clients.md has more.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	triad "triad.example/client"
	"triad.example/client/triadv1"
)

type engine struct {
	explain func(context.Context, triad.Request) (*triadv1.ExplainResponse, error)
	folder  string // A folder stands in for the engine's database.
	out     io.Writer
}

// main exits 0 when nothing is pending, 1 when something is, and 2 for a mistake.
func main() {
	pending, err := run(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	os.Exit(min(len(pending), 1))
}

func run(args []string) (pending []string, err error) {
	if len(args) != 2 && len(args) < 4 {
		return nil, errors.New("usage: engine ADDRESS FOLDER [CUTOFF APPLICATION.json...]")
	}
	sidecar, err := triad.New(args[0])
	if err != nil {
		return nil, err
	}
	defer sidecar.Close()
	e := engine{sidecar.Explain, args[1], os.Stdout}
	if len(args) == 2 {
		err = e.catchUp(context.Background())
	} else if cutoff, malformed := strconv.ParseFloat(args[2], 64); malformed != nil {
		err = errors.New("CUTOFF must be a raw score")
	} else {
		for _, path := range args[3:] {
			err = errors.Join(err, e.decide(context.Background(), cutoff, path))
		}
	}
	pending, unlisted := e.pending()
	return pending, errors.Join(err, unlisted)
}

// decide declines an application if a policy rule fired, or if its score is above the cutoff.
func (e engine) decide(ctx context.Context, cutoff float64, path string) error {
	request, err := read(path)
	if err != nil {
		return err
	}
	request.Cutoff = cmp.Or(request.Cutoff, &cutoff) // A pricing tier may have a cutoff of its own.
	if request.ID == "" || !finite(request.RawScore) || !finite(request.Cutoff) || request.Purpose != 0 {
		return fmt.Errorf("%s: an application needs a requestId, a finite expectedRawScore and cutoff, and no purpose", path)
	}
	declined := len(request.PolicyCodes) > 0 || *request.RawScore > *request.Cutoff
	request.Declined = &declined
	name := fmt.Sprintf("%d-%d.json", time.Now().UnixNano(), os.Getpid())
	if err := e.keep(name, request); err != nil {
		return err
	}
	fmt.Fprintf(e.out, "%q: %s\n", request.ID, map[bool]string{true: "declined", false: "approved"}[declined])
	return e.settle(ctx, name)
}

// catchUp asks again about every pending application, with the cutoff that decided it.
func (e engine) catchUp(ctx context.Context) error {
	names, err := e.pending()
	for _, name := range names {
		err = errors.Join(err, e.settle(ctx, name))
	}
	return err
}

// settle asks about a pending application, and deletes it once its letter is stored or none is due.
func (e engine) settle(ctx context.Context, name string) error {
	path := filepath.Join(e.folder, "pending", name)
	request, err := read(path)
	if err != nil {
		return err
	}
	response, err := e.explain(ctx, request)
	if err != nil {
		fmt.Fprintf(e.out, "%q: pending: %s\n", request.ID, remedy(err))
		return nil
	}
	switch why := response.Explanation; why.Notice {
	case triadv1.Notice_NOTICE_READY:
		// The stored answer has the decision id, which finds the letter's proof in the decision record.
		letter, err := protojson.Marshal(response)
		if err == nil {
			err = e.write("letters", name, letter)
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(e.out, "%q: letter %s\n", request.ID, response.DecisionId)
		for _, reason := range why.Reasons {
			fmt.Fprintf(e.out, "  %s: %s\n", reason.Code, reason.Text)
		}
	case triadv1.Notice_NOTICE_NOT_DUE:
	default: // This includes an older server, which sends no notice.
		causes := []string{why.Notice.String()}
		for _, caution := range why.Cautions {
			causes = append(causes, caution.String())
		}
		fmt.Fprintf(e.out, "%q: pending: a person must look: %s\n", request.ID, strings.Join(causes, " "))
		// The sidecar has now counted this applicant toward drift, and must not count them again.
		request.Purpose = triadv1.Purpose_PURPOSE_RETRY
		return e.keep(name, request)
	}
	return os.Remove(path)
}

func remedy(err error) string {
	if errors.Is(err, triad.ErrUnavailable) || errors.Is(err, triad.ErrOverloaded) || errors.Is(err, context.DeadlineExceeded) {
		return "ask again when the sidecar can answer"
	}
	var failure *triad.Error
	if errors.As(err, &failure) {
		return fmt.Sprintf("a person must look: %s (%s)", failure.Reason, failure.Message)
	}
	return "a person must look: " + err.Error()
}

func finite(number *float64) bool {
	return number != nil && !math.IsNaN(*number) && !math.IsInf(*number, 0)
}

func read(path string) (request triad.Request, err error) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = request.UnmarshalJSON(content)
	}
	if err != nil {
		return request, fmt.Errorf("%s: %w", path, err)
	}
	return request, nil
}

func (e engine) pending() (names []string, err error) {
	entries, err := os.ReadDir(filepath.Join(e.folder, "pending"))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".json" {
			names = append(names, entry.Name())
		}
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

func (e engine) keep(name string, request triad.Request) error {
	content, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return e.write("pending", name, content)
}

// write stores a file that only its owner can read, and that is never seen half written.
func (e engine) write(subfolder, name string, content []byte) error {
	folder := filepath.Join(e.folder, subfolder)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(folder, "draft-")
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), filepath.Join(folder, name))
}
