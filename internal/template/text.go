package template

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/flotilla/flotilla/diag"
)

// ReadText reads UTF-8, or UTF-16 with a byte-order mark, and returns UTF-8 without a byte-order mark.
// Its errors have no code, because the code depends on the purpose of the file.
func ReadText(reader io.Reader) ([]byte, error) {
	data, err := readLimited(reader)
	if err != nil {
		return nil, err
	}
	return decodeText(data)
}

func readLimited(reader io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(reader, MaxFileSize+1))
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("the content exceeds the size limit of %d MiB", MaxFileSize>>20)
	}
	return data, err
}

func decodeText(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, diag.Wrap(errors.New("the encoding is not UTF-8, or UTF-16 with a byte-order mark")).
			WithHint("save it as UTF-8; read binary data with filebase64")
	}
	return text, nil
}
