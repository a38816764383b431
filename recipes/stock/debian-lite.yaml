# A small Debian. On a Debian host it needs only that host's own mirror.
debian:
  packages:
    - bash
    - busybox
    - coreutils
    - curl
kernel: debian
