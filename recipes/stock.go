package recipes

import (
	"embed"
	"fmt"
	"strings"

	"github.com/gondolin/gondolin/internal/suggest"
)

// DefaultStock is the stock recipe of the image that is used when none is named.
const DefaultStock = "alpine-base"

var (
	//go:embed stock/*.yaml
	stock embed.FS
	//go:embed starter.yaml
	starter string
)

// StockNames lists the recipes that are built in.
func StockNames() []string {
	files, _ := stock.ReadDir("stock") // embedded, so it is there
	names := make([]string, len(files))
	for i, file := range files {
		names[i] = stem(file.Name())
	}
	return names
}

// Stock returns a built-in recipe.
func Stock(name string) (*Recipe, error) {
	text, err := stockText(name)
	if err != nil {
		return nil, err
	}
	return Parse(name+".yaml", text)
}

// Starter returns the text of a built-in recipe, followed by comments that show
// the other keys.
func Starter(name string) ([]byte, error) {
	text, err := stockText(name)
	if err != nil {
		return nil, err
	}
	return append(text, starter...), nil
}

func stockText(name string) ([]byte, error) {
	text, err := stock.ReadFile("stock/" + name + ".yaml")
	if err != nil {
		names := StockNames()
		return nil, fmt.Errorf("no stock recipe %q among %s%s", name, strings.Join(names, ", "), suggest.Hint(name, names))
	}
	return text, nil
}
