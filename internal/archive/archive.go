// Package archive writes and reads the file of one backup: records, compressed by zstd, encrypted by age.
// docs/backup-kind.md gives the format.
package archive

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"k8s.io/apimachinery/pkg/types"

	"github.com/hangar-capi/hangar/internal/datastore"
	"github.com/hangar-capi/hangar/internal/pki"
	"github.com/hangar-capi/hangar/internal/plane"
)

const (
	magic = "hangar-backup "
	// format is the one that is written. The header of format 1 lacks ClusterID, Endpoint and Network.
	format = "2"
	window = 1 << 20
)

// The largest sizes accepted.
const (
	mostRecords   = 10_000_000
	largestHeader = 1 << 20
	longestKey    = 4 << 10
	largestValue  = 10 << 20
	longestTTL    = 1 << 30
)

// A Header says what a backup is of, and holds the keys that open its data.
type Header struct {
	Taken time.Time `json:"taken"`
	// ControlPlane is a namespace and a name, and Version is the newest Kubernetes that had run.
	ControlPlane string `json:"controlPlane"`
	Version      string `json:"version"`
	// ClusterID is the cluster's lasting id, and Endpoint is what its workers call.
	ClusterID string         `json:"clusterID,omitempty"`
	Endpoint  plane.Endpoint `json:"endpoint,omitzero"`
	Network   plane.Network  `json:"network,omitzero"`
	// Prefix is where the keys were. OwnEncryption is true if the user's configuration may have bound values to it.
	Prefix        string `json:"prefix"`
	OwnEncryption bool   `json:"ownEncryption,omitempty"`
	// DataStore is the object whose Revision this is.
	DataStore types.UID `json:"dataStore"`
	Revision  int64     `json:"revision"`
	Records   int64     `json:"records"`
	// Secrets hold no storage identity, or a clone would share the original's data.
	Secrets map[string]pki.Files `json:"secrets"`
}

// A Summary is a backup that has been written or read to its end.
type Summary struct {
	Header
	Checksum string
}

// A Source visits each of a backup's records.
type Source func(visit func(datastore.Record) error) error

// Write streams a backup. After an error, what it has written does not pass for one.
func Write(to io.Writer, key Key, header Header, records Source) (Summary, error) {
	sealed, err := age.Encrypt(to, key.recipient)
	if err != nil {
		return Summary{}, err
	}
	packed, err := zstd.NewWriter(sealed, zstd.WithWindowSize(window), zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return Summary{}, err
	}
	checksum, err := encode(packed, header, records)
	if err == nil {
		err = packed.Close()
	}
	if err == nil {
		err = sealed.Close()
	}
	return Summary{header, checksum}, err
}

func encode(to io.Writer, header Header, records Source) (checksum string, err error) {
	text, err := json.Marshal(header)
	if err != nil {
		return "", err
	}
	if len(text) > largestHeader || header.Records > mostRecords {
		return "", fmt.Errorf("a backup holds at most %d records, and %d bytes of keys", mostRecords, largestHeader)
	}
	hash := sha256.New()
	out := bufio.NewWriter(io.MultiWriter(to, hash))
	// The writer keeps its first error, and gives it again.
	number := func(value int64) { _, _ = out.Write(binary.AppendUvarint(out.AvailableBuffer(), uint64(value))) }
	field := func(content []byte) error {
		number(int64(len(content)))
		_, err := out.Write(content)
		return err
	}
	_, _ = out.WriteString(magic + format + "\n")
	_ = field(text)
	var count int64
	if err := records(func(record datastore.Record) error {
		count++
		if len(record.Key) > longestKey || len(record.Value) > largestValue {
			return fmt.Errorf("the key %.100q is longer than %d bytes, or its value than %d", record.Key, longestKey, largestValue)
		}
		_ = field([]byte(record.Key))
		number(min(record.TTL, longestTTL))
		return field(record.Value)
	}); err != nil {
		return "", err
	}
	if count != header.Records {
		return "", fmt.Errorf("the store counted %d keys, and gave %d", header.Records, count)
	}
	if err := out.Flush(); err != nil {
		return "", err
	}
	_, err = to.Write(hash.Sum(nil))
	return hex.EncodeToString(hash.Sum(nil)), err
}

// A Refusal says that a file is no whole backup under that key. Reading it again would not help.
type Refusal struct {
	error
	// IsWrongKey is true if the file may well be whole.
	IsWrongKey bool
}

// Read visits each record, and returns no error only if the file was whole to its last byte.
func Read(from io.Reader, key Key, visit func(datastore.Record) error) (Summary, error) {
	source := &watched{Reader: from}
	var visitErr error
	summary, err := unseal(source, key, func(record datastore.Record) error {
		visitErr = visit(record)
		return visitErr
	})
	_, isWrongKey := errors.AsType[*age.NoIdentityMatchError](err)
	switch {
	case err == nil || visitErr != nil:
		return summary, visitErr
	case source.err != nil:
		return Summary{}, source.err
	case isWrongKey:
		return Summary{}, Refusal{error: errors.New("the encryption key does not open it"), IsWrongKey: true}
	default:
		return Summary{}, Refusal{error: fmt.Errorf("it is cut off, altered, or no backup that this Hangar reads (%.200s)", err.Error())}
	}
}

// watched tells a failure of the connection from a fault in what it carried.
type watched struct {
	io.Reader
	err error
}

func (w *watched) Read(buffer []byte) (int, error) {
	count, err := w.Reader.Read(buffer)
	if err != nil && err != io.EOF { // a wrapped one is a connection that was cut
		w.err = err
	}
	return count, err
}

func unseal(from io.Reader, key Key, visit func(datastore.Record) error) (Summary, error) {
	packed, err := age.Decrypt(from, key.identities...)
	if _, isWrongKey := errors.AsType[*age.NoIdentityMatchError](err); isWrongKey {
		return Summary{}, err
	} else if err != nil {
		return Summary{}, errors.New("its age header cannot be read") // the error would quote the file, which may be anything
	}
	plain, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8*window))
	if err != nil {
		return Summary{}, err
	}
	defer plain.Close()
	return decode(plain, visit)
}

func decode(from io.Reader, visit func(datastore.Record) error) (summary Summary, err error) {
	hash, buffered := sha256.New(), bufio.NewReader(from)
	in := decoder{Reader: io.TeeReader(buffered, hash)}
	if start := string(in.bytes(int64(len(magic + format + "\n")))); start != magic+format+"\n" && start != magic+"1\n" {
		return summary, errors.Join(in.err, errors.New("it does not start as format 1 or "+format+" does"))
	}
	if json.Unmarshal(in.field(largestHeader), &summary.Header) != nil || summary.Records < 0 || summary.Records > mostRecords {
		return summary, errors.Join(in.err, fmt.Errorf("its header is damaged, or names more than %d records", mostRecords))
	}
	for range summary.Records {
		record := datastore.Record{Key: string(in.field(longestKey)), TTL: in.number(longestTTL), Value: in.field(largestValue)}
		if in.err != nil {
			return summary, in.err
		}
		if err := visit(record); err != nil {
			return summary, err
		}
	}
	summary.Checksum = hex.EncodeToString(hash.Sum(nil))
	// Reading on to the end is what checks the last block's seal.
	rest, err := io.ReadAll(io.LimitReader(buffered, sha256.Size+1))
	if err == nil && hex.EncodeToString(rest) != summary.Checksum {
		err = errors.New("its checksum is wrong")
	}
	return summary, err
}

// A decoder keeps its first error, and reads nothing after it.
type decoder struct {
	io.Reader
	err error
}

func (d *decoder) bytes(count int64) []byte {
	if d.err != nil {
		return nil
	}
	content := make([]byte, count)
	_, d.err = io.ReadFull(d.Reader, content)
	return content
}

func (d *decoder) ReadByte() (byte, error) { return append(d.bytes(1), 0)[0], d.err }

func (d *decoder) number(largest int64) int64 {
	value, err := binary.ReadUvarint(d)
	d.err = err
	if err == nil && value > uint64(largest) {
		d.err = fmt.Errorf("it has a size of %d where at most %d is accepted", value, largest)
	}
	return int64(value)
}

func (d *decoder) field(largest int64) []byte { return d.bytes(d.number(largest)) }
