"""Problems in the formats of other tools."""
