# Great Expectations, on one row per cleaned image. Columns: path, group, fold, folds_of_group, leak.
- type: expect_table_row_count_to_be_between
  description: At least 6 images are left after cleaning
  kwargs: {min_value: 6}
- type: expect_column_values_to_be_unique
  description: Every image is in one fold
  kwargs: {column: path}
- type: expect_column_values_to_be_in_set
  description: No group is in two folds
  kwargs: {column: folds_of_group, value_set: [1]}
- type: expect_column_unique_value_count_to_be_between
  description: There are at least two folds
  kwargs: {column: fold, min_value: 2}
