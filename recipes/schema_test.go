package recipes

import (
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite docs/recipe.schema.json")

// The schema lets editors complete and check recipes. It is made from the types
// and their doc tags, so it cannot fall behind them.
func TestSchemaIsCurrent(t *testing.T) {
	const path = "../docs/recipe.schema.json"
	root := schemaOf(reflect.TypeFor[Recipe](), "")
	root.Dialect, root.Title = "https://json-schema.org/draft/2020-12/schema", "Gondolin recipe"
	root.Patterns = map[string]*schema{`^(x-|\$schema$)`: {}}
	want := encode(root)
	if *update {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if diff := cmp.Diff(string(want), string(got)); err != nil || diff != "" {
		t.Errorf("run `go test ./recipes -run Schema -update`: %v\n%s", err, diff)
	}
}

type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []string           `json:"enum,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Patterns    map[string]*schema `json:"patternProperties,omitempty"`
	Additional  any                `json:"additionalProperties,omitempty"` // false or a *schema
}

func schemaOf(t reflect.Type, key string) *schema {
	scalar := []string{"string", "number", "boolean"}
	switch t.Kind() {
	case reflect.Pointer:
		return schemaOf(t.Elem(), key)
	case reflect.Slice:
		s := &schema{Type: []string{"array"}, Items: schemaOf(t.Elem(), key)}
		if t.Elem().Kind() == reflect.String {
			s.Type = append(s.Type, "string")
		}
		return s
	case reflect.Map:
		return &schema{Type: []string{"object", "array"}, Additional: &schema{Type: scalar}, Items: &schema{Type: []string{"string"}}}
	case reflect.Struct:
		s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Additional: false}
		for field := range t.Fields() {
			name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "" || name == "-" {
				continue
			}
			s.Properties[name] = schemaOf(field.Type, key+"."+name)
			s.Properties[name].Description = field.Tag.Get("doc")
			if options == "" {
				s.Required = append(s.Required, name)
			}
			if field.Tag.Get("short") != "" {
				s.Type = append(s.Type, "string")
			}
		}
		return s
	}
	return &schema{Type: scalar, Enum: map[string][]string{
		".arch":      {"x86_64", "amd64", "aarch64", "arm64"},
		".from.pull": pullPolicies,
		".disk.mode": diskModes,
	}[key]}
}
