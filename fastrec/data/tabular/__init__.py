"""From a parsed dataset to ids: schema, then vocabulary, then encoding. `prepare` drives them."""
