    - selector:
        matchLabels: {os: @OS@, arch: @ARCH@}
      uri: "@URI@"
      sha256: "@SHA256@"
      bin: @BIN@
