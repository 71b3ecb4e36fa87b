"""File parsers. Each format becomes a `RawTable`, from which `extract` builds the series."""
