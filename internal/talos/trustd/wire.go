package trustd

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// The field numbers of Talos's CertificateRequest and CertificateResponse. All three fields are bytes.
const (
	requestCSR  = 1
	responseCA  = 1
	responseCrt = 2
)

// rawCodec hands messages over as they are, since two small ones do not call for generated code.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(message any) ([]byte, error) {
	if raw, ok := message.([]byte); ok {
		return raw, nil
	}
	return nil, fmt.Errorf("cannot encode a %T", message)
}

func (rawCodec) Unmarshal(data []byte, message any) error {
	if raw, ok := message.(*[]byte); ok {
		*raw = append([]byte(nil), data...)
		return nil
	}
	return fmt.Errorf("cannot decode into a %T", message)
}

// decodeRequest returns the csr field. As in any protobuf, unknown fields are skipped and the last of a repeated one counts.
func decodeRequest(message []byte) (csr []byte, err error) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		if _, _, tagLength := protowire.ConsumeTag(message); number == requestCSR && kind == protowire.BytesType {
			csr, _ = protowire.ConsumeBytes(message[tagLength:])
		}
		message = message[length:]
	}
	return csr, nil
}

func encodeResponse(ca, certificate []byte) []byte {
	message := protowire.AppendBytes(protowire.AppendTag(nil, responseCA, protowire.BytesType), ca)
	return protowire.AppendBytes(protowire.AppendTag(message, responseCrt, protowire.BytesType), certificate)
}
