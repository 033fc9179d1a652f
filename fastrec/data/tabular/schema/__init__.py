"""Stage 2, schema: decides which fields each column gives, from a sample of the training rows.

`infer` runs these steps. Its result is a `FeatureEncoding` whose vocabularies are still empty.

1. `roles` collects the column types that options, a header or a preset declare.
2. `column_types` infers any other column's type from its `profile`.
3. `column_fields` builds the column's fields, with the buckets and tests of `statistics`.
"""

from fastrec.data.tabular.schema.infer import infer_schema, reuse_schema

__all__ = ["infer_schema", "reuse_schema"]
