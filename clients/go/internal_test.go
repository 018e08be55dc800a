package triad

import (
	"errors"
	"testing"
)

func TestPlaintextStaysOnThisMachine(t *testing.T) {
	for address, local := range map[string]bool{
		"127.0.0.1:1": true, "[::1]:1": true, "localhost:1": true, "dns:///localhost:1": true, "unix:///a.sock": true,
		"LocalHost:1": true, "localhost": true, "passthrough:///127.0.0.2:1": true, "unix-abstract:a": true,
		":1": true, "0.0.0.0:1": true, "[::]:1": true, "passthrough:///sidecar.invalid:1": false,
		"sidecar.invalid:1": false, "localhost.invalid:1": false, "192.0.2.1:1": false, "": false,
	} {
		settings := defaults("127.0.0.1:1")
		WithReplicas(address)(settings)
		if _, err := settings.credentials(); errors.Is(err, ErrPlaintext) == local {
			t.Errorf("%q: got %v", address, err)
		}
		WithPlaintext()(settings)
		if _, err := settings.credentials(); err != nil {
			t.Errorf("%q with WithPlaintext: %v", address, err)
		}
	}
}

func TestLongIntegersKeepEveryDigit(t *testing.T) {
	for value, want := range map[any]any{
		int64(1 << 53):    9007199254740992.0,
		int64(1<<53 + 1):  "9007199254740993",
		int64(-1<<53 - 1): "-9007199254740993",
		uint64(1<<64 - 1): "18446744073709551615",
	} {
		if got := scalar(value); got != want {
			t.Errorf("got %#v, want %#v", got, want)
		}
	}
}
