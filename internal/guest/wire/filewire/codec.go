package filewire

import (
	"encoding/binary"
	"errors"
)

// LengthSize is the size of the length that starts each frame.
const LengthSize = 4

const (
	requestSize = LengthSize + 44
	messageSize = LengthSize + 12
	factSize    = 57
)

// ErrMalformed is a frame that breaks the format or a limit.
var ErrMalformed = errors.New("malformed frame on the file channel")

var le = binary.LittleEndian

// FrameLength returns the length of the frame that starts so.
func FrameLength(start []byte) (int, error) {
	length := le.Uint32(start)
	if length < messageSize || length > MaxFrame {
		return 0, ErrMalformed
	}
	return int(length), nil
}

// AppendHead appends all of the frame but Data, which must follow it.
func (r *Request) AppendHead(b []byte) []byte {
	b = le.AppendUint32(b, uint32(requestSize+len(r.Path)+len(r.Target)+len(r.Data)))
	b = le.AppendUint32(b, r.ID)
	b = le.AppendUint16(append(b, byte(r.Op), r.Mount), r.Mode)
	b = le.AppendUint64(le.AppendUint64(b, r.Handle), r.Ino)
	b = le.AppendUint64(le.AppendUint64(b, uint64(r.Offset)), uint64(r.Size))
	b = le.AppendUint16(le.AppendUint16(b, uint16(len(r.Path))), uint16(len(r.Target)))
	return append(append(b, r.Path...), r.Target...)
}

// Decode reads a whole frame, which Data then points into.
func (r *Request) Decode(b []byte) error {
	if len(b) < requestSize {
		return ErrMalformed
	}
	path, target, rest := int(le.Uint16(b[44:])), int(le.Uint16(b[46:])), b[requestSize:]
	if path > MaxPath || target > MaxPath || path+target > len(rest) || len(rest)-path-target > MaxData {
		return ErrMalformed
	}
	*r = Request{
		ID: le.Uint32(b[4:]), Op: Op(b[8]), Mount: b[9], Mode: le.Uint16(b[10:]),
		Handle: le.Uint64(b[12:]), Ino: le.Uint64(b[20:]), Offset: int64(le.Uint64(b[28:])), Size: int64(le.Uint64(b[36:])),
		Path: string(rest[:path]), Target: string(rest[path : path+target]), Data: rest[path+target:],
	}
	return nil
}

// EncodedSize is the most that the fact adds to a frame.
func (f *Fact) EncodedSize() int { return factSize + len(f.Dir) + len(f.Name) + len(f.Content) }

// AppendHead appends all of the frame but Data, which must follow it.
func (m *Message) AppendHead(b []byte) []byte {
	start := len(b)
	var mayPost byte
	if m.MayPost {
		mayPost = 1
	}
	b = le.AppendUint32(le.AppendUint32(b, 0), m.ID)
	b = le.AppendUint32(append(b, byte(m.Kind), m.Mount, byte(m.Errno), mayPost), uint32(len(m.Facts)))
	for i := range m.Facts {
		f, dir := &m.Facts[i], m.Facts[i].Dir
		if i > 0 && dir == m.Facts[i-1].Dir {
			dir = ""
		}
		b = le.AppendUint16(le.AppendUint16(append(b, byte(f.Flags)), uint16(len(dir))), uint16(len(f.Name)))
		b = le.AppendUint32(b, uint32(len(f.Content)))
		b = le.AppendUint64(le.AppendUint64(b, f.Attr.Ino), uint64(f.Attr.Size))
		b = le.AppendUint64(le.AppendUint64(b, uint64(f.Attr.ModTime)), uint64(f.Attr.ChangeTime))
		b = le.AppendUint32(le.AppendUint32(b, f.Attr.ModNanos), f.Attr.ChangeNanos)
		b = le.AppendUint32(le.AppendUint32(b, f.Attr.Mode), f.Attr.Links)
		b = append(append(append(b, dir...), f.Name...), f.Content...)
	}
	le.PutUint32(b[start:], uint32(len(b)-start+len(m.Data)))
	return b
}

// Decode reads a whole frame, which Data and each Content then point into. It
// reuses the space of Facts.
func (m *Message) Decode(b []byte) error {
	if len(b) < messageSize {
		return ErrMalformed
	}
	*m = Message{ID: le.Uint32(b[4:]), Kind: Kind(b[8]), Mount: b[9], Errno: Errno(b[10]), MayPost: b[11] != 0, Facts: m.Facts[:0]}
	count, dir := le.Uint32(b[12:]), ""
	for b = b[messageSize:]; count > 0; count-- {
		if len(b) < factSize {
			return ErrMalformed
		}
		name := factSize + int(le.Uint16(b[1:]))
		content := name + int(le.Uint16(b[3:]))
		end := content + int(le.Uint32(b[5:]))
		if end > len(b) {
			return ErrMalformed
		}
		if name > factSize {
			dir = string(b[factSize:name])
		}
		m.Facts = append(m.Facts, Fact{
			Dir: dir, Name: string(b[name:content]), Flags: FactFlags(b[0]), Content: b[content:end],
			Attr: Attr{
				Ino: le.Uint64(b[9:]), Size: int64(le.Uint64(b[17:])),
				ModTime: int64(le.Uint64(b[25:])), ChangeTime: int64(le.Uint64(b[33:])),
				ModNanos: le.Uint32(b[41:]), ChangeNanos: le.Uint32(b[45:]), Mode: le.Uint32(b[49:]), Links: le.Uint32(b[53:]),
			},
		})
		b = b[end:]
	}
	m.Data = b
	return nil
}

// AppendNumbers and [Numbers] carry numbers in Data.
func AppendNumbers(b []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		b = le.AppendUint64(b, number)
	}
	return b
}

// Numbers reads what [AppendNumbers] wrote.
func Numbers(b []byte) (numbers []uint64) {
	for ; len(b) >= 8; b = b[8:] {
		numbers = append(numbers, le.Uint64(b))
	}
	return numbers
}
