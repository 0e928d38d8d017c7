package archive

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"filippo.io/age"
	. "github.com/onsi/gomega"

	"github.com/hangar-capi/hangar/internal/datastore"
)

func newKey(g *WithT) Key {
	identity, err := age.GenerateX25519Identity()
	g.Expect(err).NotTo(HaveOccurred())
	key, err := ParseKey("# a comment, as age-keygen writes\n" + identity.String() + "\n")
	g.Expect(err).NotTo(HaveOccurred())
	return key
}

func randomRecords(random *rand.Rand, count int) (records []datastore.Record) {
	for i := range count {
		value := make([]byte, random.IntN(1<<random.IntN(16)))
		for j := range value {
			value[j] = byte(random.Uint32())
		}
		records = append(records, datastore.Record{Key: fmt.Sprint("key/\x00\n", i), Value: value, TTL: random.Int64N(2) * random.Int64N(1<<20)})
	}
	return records
}

func each(records []datastore.Record) Source {
	return func(visit func(datastore.Record) error) (err error) {
		for _, record := range records {
			err = errors.Join(err, visit(record))
		}
		return err
	}
}

func discard(datastore.Record) error { return nil }

func isRefusal(err error) bool {
	_, ok := errors.AsType[Refusal](err)
	return ok
}

func TestWhatIsWrittenIsReadAndNothingElseIs(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(7, 7))
	key := newKey(g)
	for range 40 {
		records := randomRecords(random, random.IntN(80))
		var file bytes.Buffer
		written, err := Write(&file, key, Header{Records: int64(len(records)), Revision: random.Int64()}, each(records))
		g.Expect(err).NotTo(HaveOccurred())
		var found []datastore.Record
		g.Expect(Read(bytes.NewReader(file.Bytes()), key, func(record datastore.Record) error {
			found = append(found, record)
			return nil
		})).To(Equal(written))
		g.Expect(found).To(Equal(records))

		at, flipped := random.IntN(file.Len()), bytes.Clone(file.Bytes())
		flipped[at] ^= 1 << random.IntN(8)
		for _, bad := range [][]byte{file.Bytes()[:at], flipped, append(bytes.Clone(file.Bytes()), 0)} {
			g.Expect(Read(bytes.NewReader(bad), key, discard)).Error().To(Satisfy(isRefusal))
		}
		cut := io.MultiReader(bytes.NewReader(file.Bytes()[:at]), iotest.ErrReader(io.ErrUnexpectedEOF))
		g.Expect(Read(cut, key, discard)).Error().To(And(HaveOccurred(), Not(Satisfy(isRefusal))), "a lost connection is worth another try")
		g.Expect(Read(&file, newKey(g), discard)).Error().To(MatchError(ContainSubstring("key does not open")))
	}
}

func TestKeys(t *testing.T) {
	g := NewWithT(t)
	for _, bad := range []string{"short secret", "AGE-SECRET-KEY-1DAMAGED", "age1" + strings.Repeat("q", 58)} {
		g.Expect(ParseKey(bad)).Error().To(MatchError(Not(ContainSubstring(bad))))
	}
	passphrase := strings.Repeat("word ", 7) + "end"
	one, err := ParseKey(passphrase + "\n")
	g.Expect(err).NotTo(HaveOccurred())
	var file bytes.Buffer
	g.Expect(Write(&file, one, Header{}, each(nil))).Error().NotTo(HaveOccurred())
	identity, err := age.NewScryptIdentity(passphrase)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(age.Decrypt(&file, identity)).Error().NotTo(HaveOccurred(), "the age program opens it")
}

func TestLimits(t *testing.T) {
	g := NewWithT(t)
	g.Expect(encode(io.Discard, Header{Records: mostRecords + 1}, each(nil))).Error().To(MatchError(ContainSubstring("at most")))
	g.Expect(encode(io.Discard, Header{Records: 1}, each([]datastore.Record{{Value: make([]byte, largestValue+1)}}))).Error().To(MatchError(ContainSubstring("longer")))
	g.Expect(encode(io.Discard, Header{Records: 1}, each(nil))).Error().To(MatchError(ContainSubstring("counted 1")))
	g.Expect(decode(strings.NewReader("hangar-backup 1\n\xff\xff\xff\xff\x7f"), discard)).Error().To(MatchError(ContainSubstring("at most")))
	g.Expect(decode(strings.NewReader("hangar-backup 3\n"), discard)).Error().To(MatchError(ContainSubstring("format 1 or 2")))
}

// The content of a format 1 file, spelled as the docs give it, must open in every release.
func TestFormatOne(t *testing.T) {
	g := NewWithT(t)
	const header = `{"version":"v1.34.3","revision":7,"records":1}`
	content := fmt.Appendf(nil, "hangar-backup 1\n%c%s\x01k\x3c\x05value", len(header), header)
	sum := sha256.Sum256(content)
	var found datastore.Record
	g.Expect(decode(bytes.NewReader(append(content, sum[:]...)), func(record datastore.Record) error {
		found = record
		return nil
	})).To(HaveField("Header", Header{Version: "v1.34.3", Revision: 7, Records: 1}))
	g.Expect(found).To(Equal(datastore.Record{Key: "k", TTL: 60, Value: []byte("value")}))
}

func FuzzDecode(f *testing.F) {
	var seed bytes.Buffer
	if _, err := encode(&seed, Header{Records: 1}, each([]datastore.Record{{Key: "k", Value: []byte("v"), TTL: 1}})); err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, content []byte) {
		var count int64
		summary, err := decode(bytes.NewReader(content), func(datastore.Record) error { count++; return nil })
		if err == nil && (count != summary.Records || !strings.HasSuffix(fmt.Sprintf("%x", content), summary.Checksum)) {
			t.Fatalf("%d records were accepted as %+v", count, summary)
		}
	})
}

func TestAnIdentityMayHaveBeenSavedOnWindows(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	if err == nil {
		_, err = ParseKey("\ufeff# a comment\r\n" + identity.String() + "\r\n")
	}
	if err != nil {
		t.Error(err)
	}
}
