package vfs

import (
	"context"
	"errors"
)

// CopyLayer makes the layer in the folder to a copy of that in from, which may be
// in use. Either kind of layer can be copied.
func CopyLayer(to, from string) error {
	// Nothing is looked up below, but a layer without a lower provider merges nothing.
	source, err := openLayer(Memory(0), from)
	if err != nil {
		return err
	}
	defer source.close()
	target, err := openLayer(Memory(0), to)
	if err != nil {
		return err
	}
	return errors.Join(source.locked("copy", from, func() error {
		return target.locked("copy", to, func() error {
			for _, n := range source.nodes {
				if n.mode.IsRegular() {
					if err := target.copyContentFrom(context.Background(), source.contents, n.contentName(), n.contentName()); err != nil {
						return err
					}
				}
			}
			return target.rewrite(source.history())
		})
	}), target.close())
}
