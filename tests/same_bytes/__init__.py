"""Shows that a change moves no byte: `make same-bytes REV=main`.

It runs groups of commands with the working tree and with a git revision, and compares what they print, their
exit codes and the files that they write. Recorded hashes would not do, since they would follow the versions
of the codecs. Only the command line and the public API are used, so the trees' modules may differ.
"""
