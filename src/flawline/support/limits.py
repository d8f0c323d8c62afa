"""Sizes past which input is refused. Each is well above real use; docs/formats.md lists them."""

MAX_PIXELS = 170_000_000  # per file, over all of its pages; a 16,384 x 10,000 line scan fits
MAX_ASPECT_RATIO = 50_000  # long side over short side; a single line of a line-scan camera fits
MAX_PAGES = 1_000
MAX_ROWS = 1_000_000  # rows of a table, or images of a data set
MAX_COLUMNS = 1_000
MAX_CELLS = 20_000_000
MAX_CLASSES = 1_000  # per head
MAX_LABEL_BYTES = 500_000_000  # one label file, unpacked
