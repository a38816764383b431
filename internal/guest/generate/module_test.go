package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestModuleFilesAreCurrent(t *testing.T) {
	files, err := moduleFiles()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join("..", name)); err != nil || string(got) != want {
			t.Errorf("%s is out of date; run `go generate ./internal/guest`", name)
		}
	}
}
