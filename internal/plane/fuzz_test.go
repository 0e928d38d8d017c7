package plane_test

import (
	"reflect"
	"testing"

	"github.com/hangar-capi/hangar/api/v1alpha2"
	"github.com/hangar-capi/hangar/internal/plane"
)

// Whatever is accepted reads the same when it is spelled out again.
func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"v1.34.3", "1.34.3-rc.1+build", "api.example.com:443", "[2001:db8::1]:2379", `{"format": 1, "served": true, "dataStores": ["a"]}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string) (plane.Endpoint, error){plane.ParseEndpoint, plane.ParseRouted} {
			if endpoint, err := parse(text); err == nil {
				if again, err := parse(endpoint.String()); err != nil || again != endpoint {
					t.Fatalf("%q gives %v, and then %v, %v", text, endpoint, again, err)
				}
			}
		}
		if version, err := plane.ParseVersion(text); err == nil {
			if again, err := plane.ParseVersion(version.Text); err != nil || !reflect.DeepEqual(again, version) {
				t.Fatalf("%q gives %v, and then %v, %v", text, version, again, err)
			}
		}
		respell := func(text string) (string, error) {
			record, err := plane.ReadRecord(map[string]string{v1alpha2.RecordAnnotation: text})
			if err != nil {
				return "", err
			}
			return record.Encode()
		}
		if spelled, err := respell(text); err == nil {
			if again, err := respell(spelled); err != nil || again != spelled {
				t.Fatalf("%q gives %s, and then %s, %v", text, spelled, again, err)
			}
		}
	})
}
