
# Other keys, all optional. Relative paths start at this file's folder.

# The image's tag (default: this file's stem) and architecture (default: the host's).
#name: tools
#arch: x86_64

# Steps change the root, in order. A run step has no network unless it lists hosts.
#steps:
#  - copy: {src: ./app, dest: /opt/app, exclude: [.env]}
#  - run: make -C /opt/app install
#    network: [files.example.com]

# Who commands run as, and where.
#user: root
#workdir: /opt/app

# The disk is sparse, so its size costs nothing. Modes: cow, memory, readonly.
#disk: {size: 8GiB, mode: cow}

# See docs/recipes.md for from (an OCI base), kernel, env and boot.
