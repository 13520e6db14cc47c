# Builds a release from a tag such as v0.1.0, and attaches it to a draft on GitHub. Nothing goes to a package index.
# This workflow has passed actionlint, and has never been run.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: make dist
      - name: Check that the tag is the package's version
        run: |
          if [ ! -e "dist/gofetch-${GITHUB_REF_NAME#v}.tar.gz" ]; then
            echo "::error::The tag $GITHUB_REF_NAME is not the __version__ in python/gofetch/__init__.py."
            exit 1
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - name: Run a job from the wheel and from the archive
        run: |
          sha256sum --check SHA256SUMS
          python3 -m venv venv
          venv/bin/pip install --no-index ./*_"$(uname -m)".whl
          mkdir archive
          tar -xzf ./*-linux-"$(uname -m)".tar.gz --strip-components=1 -C archive
          for prefix in venv archive; do
            "$prefix/bin/gofetch" run -- grep -q libgofetch /proc/self/maps
          done

  publish:
    needs: try
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
