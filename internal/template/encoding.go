package template

import (
	"bytes"
	"compress/gzip"
	"crypto/md5"
	"crypto/rsa"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"
)

// digestsByName defines two functions for each NAME: NAME hashes a string, and fileNAME hashes a file.
var digestsByName = map[string]func([]byte) string{
	"md5":          newDigest(md5.New, hex.EncodeToString),
	"sha1":         newDigest(sha1.New, hex.EncodeToString),
	"sha256":       newDigest(sha256.New, hex.EncodeToString),
	"sha512":       newDigest(sha512.New, hex.EncodeToString),
	"base64sha256": newDigest(sha256.New, base64.StdEncoding.EncodeToString),
	"base64sha512": newDigest(sha512.New, base64.StdEncoding.EncodeToString),
}

func newDigest(newHash func() hash.Hash, encodeSum func([]byte) string) func([]byte) string {
	return func(data []byte) string {
		hasher := newHash()
		hasher.Write(data)
		return encodeSum(hasher.Sum(nil))
	}
}

func newEncodingFunctions() functionTable {
	functions := functionTable{
		"base64encode":     newStringFunction(encodeBase64),
		"base64decode":     newFallibleStringFunction(decodeBase64),
		"base64gzip":       newFallibleStringFunction(compressToBase64),
		"base64gunzip":     newFallibleStringFunction(decompressFromBase64),
		"urlencode":        newStringFunction(url.QueryEscape),
		"urldecode":        newFallibleStringFunction(url.QueryUnescape),
		"textencodebase64": newBinaryStringFunction(encodeTextBase64),
		"textdecodebase64": newBinaryStringFunction(decodeTextBase64),
		"uuidv5":           newBinaryStringFunction(generateUUIDv5),
		"rsadecrypt":       newBinaryStringFunction(decryptRSA),
	}
	for name, computeDigest := range digestsByName {
		functions[name] = newStringFunction(func(text string) string { return computeDigest([]byte(text)) })
	}
	return functions
}

// requireUTF8 converts the results of a decoder to a string, and rejects data that is not UTF-8.
func requireUTF8(data []byte, err error) (string, error) {
	if err == nil && !utf8.Valid(data) {
		return "", errors.New("the result is not valid UTF-8")
	}
	return string(data), err
}

func encodeBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func decodeBase64(text string) (string, error) {
	return requireUTF8(base64.StdEncoding.DecodeString(text))
}

func compressToBase64(text string) (string, error) {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, err := writer.Write([]byte(text))
	// Flush adds an empty block, to match Terraform's result.
	err = errors.Join(err, writer.Flush(), writer.Close())
	return base64.StdEncoding.EncodeToString(compressed.Bytes()), err
}

func decompressFromBase64(text string) (string, error) {
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text)))
	if err != nil {
		return "", err
	}
	return requireUTF8(readLimited(reader))
}

func findEncoding(name string) (encoding.Encoding, error) {
	charset, err := ianaindex.IANA.Encoding(name)
	if err != nil || charset == nil {
		return nil, fmt.Errorf("%q is not the IANA name of a supported encoding", name)
	}
	return charset, nil
}

func encodeTextBase64(text, encodingName string) (string, error) {
	charset, err := findEncoding(encodingName)
	if err != nil {
		return "", err
	}
	data, err := charset.NewEncoder().Bytes([]byte(text))
	return base64.StdEncoding.EncodeToString(data), err
}

func decodeTextBase64(text, encodingName string) (string, error) {
	charset, err := findEncoding(encodingName)
	if err != nil {
		return "", err
	}
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return "", err
	}
	decoded, err := charset.NewDecoder().Bytes(data)
	if err != nil || bytes.ContainsRune(decoded, utf8.RuneError) {
		return "", fmt.Errorf("the decoded bytes are not valid %s", encodingName)
	}
	return string(decoded), nil
}

var uuidNamespaces = map[string]uuid.UUID{
	"dns": uuid.NameSpaceDNS, "url": uuid.NameSpaceURL, "oid": uuid.NameSpaceOID, "x500": uuid.NameSpaceX500,
}

func generateUUIDv5(namespace, name string) (string, error) {
	namespaceID, ok := uuidNamespaces[namespace]
	if !ok {
		parsedID, err := uuid.Parse(namespace)
		if err != nil {
			return "", errors.New("the namespace must be dns, url, oid, x500 or a UUID")
		}
		namespaceID = parsedID
	}
	return uuid.NewSHA1(namespaceID, []byte(name)).String(), nil
}

func decryptRSA(ciphertext, keyPEM string) (string, error) {
	data, err := base64.StdEncoding.DecodeString(ciphertext)
	if err != nil {
		return "", err
	}
	parsedKey, _ := ssh.ParseRawPrivateKey([]byte(keyPEM)) // the error is discarded because it can quote keyPEM
	key, ok := parsedKey.(*rsa.PrivateKey)
	if !ok {
		return "", errors.New("the key is not an unencrypted RSA private key")
	}
	return requireUTF8(key.Decrypt(nil, data, nil))
}
