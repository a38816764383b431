package fstree

import (
	"archive/tar"
	"encoding/binary"
	"errors"
	"io"
	"strconv"
	"strings"
)

// archive/tar checks a sparse member's map and then keeps it to itself, handing
// out holes as zeros. We need the map, so we read it again from the raw headers.

var errSparseMap = errors.New("the sparse file's map is damaged")

// maxSparseHeaders is above what archive/tar accepts for one member.
const maxSparseHeaders = 8 << 20

func isSparse(header *tar.Header) bool {
	return header.Typeflag == tar.TypeGNUSparse || hasMapInData(header) || hasMapInRecords(header)
}

func sparseVersion(header *tar.Header) string {
	return header.PAXRecords["GNU.sparse.major"] + "." + header.PAXRecords["GNU.sparse.minor"]
}

func hasMapInData(header *tar.Header) bool { return sparseVersion(header) == "1.0" }

func hasMapInRecords(header *tar.Header) bool {
	version := sparseVersion(header)
	return version == "0.0" || version == "0.1" || version == "." && header.PAXRecords["GNU.sparse.map"] != ""
}

// sparseSpans returns the spans of a member whose raw headers are given and
// whose data starts at the offset data.
func sparseSpans(header *tar.Header, headers *io.SectionReader, data int64) ([]Span, error) {
	if headers.Size() < 0 || headers.Size() > maxSparseHeaders {
		return nil, errSparseMap
	}
	raw := make([]byte, headers.Size())
	if _, err := io.ReadFull(headers, raw); err != nil {
		return nil, err
	}
	// Pass over PAX records and long names, to the member's own header.
	for len(raw) >= tarBlock && strings.IndexByte("xLK", raw[156]) >= 0 {
		size := min(max(tarNumber(raw[124:136]), 0), maxSparseHeaders)
		raw = raw[min(int64(len(raw)), (size+2*tarBlock-1)&^(tarBlock-1)):]
	}
	if len(raw) < tarBlock {
		return nil, errSparseMap
	}
	stored := tarNumber(raw[124:136])
	if size, ok := header.PAXRecords["size"]; ok {
		stored, _ = strconv.ParseInt(size, 10, 64) // archive/tar has parsed it
	}
	var numbers []int64
	switch {
	case header.Typeflag == tar.TypeGNUSparse:
		numbers = oldGNUMap(raw)
	case hasMapInData(header):
		numbers = decimals(string(raw[tarBlock:]), "\n")
		if len(numbers) == 0 || numbers[0] < 0 || numbers[0] > int64(len(numbers)-1)/2 {
			return nil, errSparseMap
		}
		numbers, stored = numbers[1:1+2*numbers[0]], stored-int64(len(raw)-tarBlock)
	default:
		numbers = decimals(header.PAXRecords["GNU.sparse.map"], ",")
	}
	var spans []Span
	for end := int64(0); len(numbers) >= 2; numbers = numbers[2:] {
		offset, length := numbers[0], numbers[1]
		if offset < end || length < 0 || length > header.Size-offset {
			return nil, errSparseMap
		}
		if length > 0 {
			spans = append(spans, Span{Offset: offset, Length: length, Source: data})
		}
		end, data, stored = offset+length, data+length, stored-length
	}
	if stored != 0 { // the map would take in the next member's bytes
		return nil, errSparseMap
	}
	return spans, nil
}

// oldGNUMap reads the four pairs in the header and the 21 in each later block.
func oldGNUMap(raw []byte) (numbers []int64) {
	for pairs := raw[386:482]; ; pairs = raw[:504] {
		for ; len(pairs) > 0 && pairs[0] != 0; pairs = pairs[24:] {
			numbers = append(numbers, tarNumber(pairs[:12]), tarNumber(pairs[12:24]))
		}
		if raw = raw[tarBlock:]; len(raw) < tarBlock {
			return numbers
		}
	}
}

// decimals reads numbers up to the first field that is none.
func decimals(text, separator string) (numbers []int64) {
	for field := range strings.SplitSeq(text, separator) {
		number, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			break
		}
		numbers = append(numbers, number)
	}
	return numbers
}

// tarNumber reads a 12-byte field, octal or base 256. A bad one is negative.
func tarNumber(field []byte) int64 {
	if field[0] == 0x80 {
		return int64(binary.BigEndian.Uint64(field[4:]))
	}
	number, err := strconv.ParseInt("0"+strings.Trim(string(field), " \x00"), 8, 64)
	if err != nil {
		return -1
	}
	return number
}
