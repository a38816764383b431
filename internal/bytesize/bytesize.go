// Package bytesize reads and writes sizes as people spell them. Every unit is a
// power of 1024, as for QEMU and Docker: 8G, 8 GB and 8GiB are the same size.
package bytesize

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"unicode"
)

// Units of size.
const (
	KiB = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

const (
	prefixes  = "KMGT"
	maxLength = 40
)

// Parse reads a size such as 512M, 1.5 GiB or 4096. A bare number is bytes.
func Parse(text string) (int64, error) {
	invalid := fmt.Errorf("%q is not a size; write it like 512MiB, 8G or 1.5 GB", text)
	trimmed := strings.TrimSpace(text)
	unit := strings.TrimLeft(trimmed, "0123456789.")
	if len(trimmed) > maxLength {
		return 0, invalid
	}
	number, ok := new(big.Rat).SetString(trimmed[:len(trimmed)-len(unit)])
	if !ok {
		return 0, invalid
	}
	unit = strings.TrimSuffix(strings.ToUpper(strings.TrimLeftFunc(unit, unicode.IsSpace)), "B")
	if unit != "" {
		power := strings.IndexByte(prefixes, unit[0]) + 1
		if power == 0 || unit[1:] != "" && unit[1:] != "I" {
			return 0, invalid
		}
		number.Mul(number, big.NewRat(1<<(10*power), 1))
	} else if !number.IsInt() {
		return 0, invalid
	}
	bytes := new(big.Int).Quo(number.Num(), number.Denom())
	if !bytes.IsInt64() {
		return 0, fmt.Errorf("the size %q is too large", text)
	}
	return bytes.Int64(), nil
}

// Format rounds a size for people to read: 812 B, 1.5 MiB, 8 GiB.
func Format(bytes int64) string {
	if bytes < KiB {
		return fmt.Sprintf("%d B", bytes)
	}
	value, power := float64(bytes)/KiB, 0
	for value >= 1023.95 && power < len(prefixes)-1 {
		value /= KiB
		power++
	}
	return fmt.Sprintf("%s %ciB", strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0"), prefixes[power])
}

// Size is a number of bytes that serves as a flag's value and as a field of a
// document.
type Size int64

// String spells the size exactly, in the largest unit that divides it.
func (s Size) String() string {
	for power := len(prefixes); power > 0 && s != 0; power-- {
		if unit := Size(1) << (10 * power); s%unit == 0 {
			return fmt.Sprintf("%d%ciB", s/unit, prefixes[power-1])
		}
	}
	return strconv.FormatInt(int64(s), 10)
}

// Set implements a flag's value.
func (s *Size) Set(text string) error {
	bytes, err := Parse(text)
	if err == nil {
		*s = Size(bytes)
	}
	return err
}

// Type names the value in a command's help.
func (*Size) Type() string { return "size" }

// MarshalText implements [encoding.TextMarshaler].
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error { return s.Set(string(text)) }
