// Package gitcontrol finds the files that make git run programs on the host, so
// that a guest can be kept from changing them.
package gitcontrol

import (
	"os"
	"path/filepath"
	"slices"
)

// These keep a start quick in a large tree.
const (
	maxDepth   = 3
	maxFolders = 2000
)

// controls lie in a git directory. Commondir says where the others are.
var controls = []string{"hooks", "config", "config.worktree", "commondir"}

// SubmodulePatterns are globs for the controls of submodules, which git takes up
// even where they were there before the submodule.
func SubmodulePatterns() []string {
	return []string{".git/modules/**/hooks", ".git/modules/**/config"}
}

// Of returns the controls of the repository at folder. They need not exist, nor
// need the repository.
func Of(folder string) []string {
	dotGit := filepath.Join(folder, ".git")
	// In a submodule or a linked work tree this file says where the rest is.
	if info, err := os.Stat(dotGit); err == nil && !info.IsDir() {
		return []string{dotGit}
	}
	return inGitDir(dotGit)
}

func inGitDir(dir string) (files []string) {
	for _, name := range controls {
		files = append(files, filepath.Join(dir, name))
	}
	for _, tree := range subfolders(filepath.Join(dir, "worktrees")) {
		files = append(files, filepath.Join(tree, "commondir"), filepath.Join(tree, "config.worktree"))
	}
	// A submodule's name may hold slashes.
	for queue := subfolders(filepath.Join(dir, "modules")); len(queue) > 0; queue = queue[1:] {
		if exists(filepath.Join(queue[0], "HEAD")) {
			files = append(files, inGitDir(queue[0])...)
		} else {
			queue = append(queue, subfolders(queue[0])...)
		}
	}
	return files
}

// Find returns [Of] root, and of each repository up to three levels below it.
func Find(root string) []string {
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return nil
	}
	if filepath.Base(root) == ".git" {
		return inGitDir(root)
	}
	files, level, budget := Of(root), []string{root}, maxFolders
	for range maxDepth {
		var next []string
		for _, folder := range level[:min(len(level), budget)] {
			budget--
			next = append(next, slices.DeleteFunc(subfolders(folder), holdsNoRepository)...)
		}
		for _, folder := range next {
			if exists(filepath.Join(folder, ".git")) {
				files = append(files, Of(folder)...)
			}
		}
		level = next
	}
	return files
}

func holdsNoRepository(folder string) bool {
	name := filepath.Base(folder)
	return name == ".git" || name == "node_modules"
}

// subfolders follows no link.
func subfolders(dir string) (folders []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			folders = append(folders, filepath.Join(dir, entry.Name()))
		}
	}
	return folders
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}
