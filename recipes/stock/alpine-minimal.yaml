# The smallest useful Alpine: busybox and apk.
alpine:
  version: "3.23"
  packages:
    - alpine-baselayout
    - alpine-keys
    - alpine-release
    - apk-tools
    - busybox
    - musl-utils
