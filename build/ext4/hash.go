package ext4

import "math/bits"

const hashHalfMD4 = 1

// hashName is ext4's "half MD4" of a name, with bytes taken as unsigned.
func hashName(name string, seed [16]byte) uint32 {
	var state [4]uint32
	for i := range state {
		state[i] = le.Uint32(seed[4*i:])
	}
	for ; name != ""; name = name[min(32, len(name)):] {
		// Bytes shift into words that start out filled with the length left.
		var words [8]uint32
		for i := range words {
			words[i] = uint32(len(name)) * 0x01010101
		}
		for i := range min(32, len(name)) {
			words[i/4] = words[i/4]<<8 + uint32(name[i])
		}
		halfMD4(&state, &words)
	}
	// The lowest bit marks collisions, and the highest value the end of a listing.
	return min(state[1]&^1, 0xfffffffc)
}

var md4Rounds = [...]struct {
	mix      func(x, y, z uint32) uint32
	constant uint32
	words    [8]int
	shifts   [4]int
}{
	{func(x, y, z uint32) uint32 { return x&y | ^x&z }, 0, [8]int{0, 1, 2, 3, 4, 5, 6, 7}, [4]int{3, 7, 11, 19}},
	{func(x, y, z uint32) uint32 { return x&y | x&z | y&z }, 0x5a827999, [8]int{1, 3, 5, 7, 0, 2, 4, 6}, [4]int{3, 5, 9, 13}},
	{func(x, y, z uint32) uint32 { return x ^ y ^ z }, 0x6ed9eba1, [8]int{3, 7, 2, 6, 1, 5, 0, 4}, [4]int{3, 9, 11, 15}},
}

func halfMD4(state *[4]uint32, words *[8]uint32) {
	a, b, c, d := state[0], state[1], state[2], state[3]
	for r := range md4Rounds {
		round := &md4Rounds[r]
		for i, word := range round.words {
			a = bits.RotateLeft32(a+round.mix(b, c, d)+words[word]+round.constant, round.shifts[i%4])
			a, b, c, d = d, a, b, c
		}
	}
	state[0], state[1], state[2], state[3] = state[0]+a, state[1]+b, state[2]+c, state[3]+d
}
