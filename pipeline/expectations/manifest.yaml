# Great Expectations, on one row per labelled image. Columns: path, group, fold, magnification,
# label:<target>, exists, decodes, unknown_labels, looks_like_mask, marked_share, class_is_a_specimen.
# A failure stops the run. A `warning` stops only `flawline validate`.
- type: expect_table_row_count_to_be_between
  description: There are at least 10 images
  kwargs: {min_value: 10}
- type: expect_column_values_to_be_in_set
  description: Every label has its image file
  kwargs: {column: exists, value_set: [true]}
- type: expect_column_values_to_be_in_set
  description: Every class is listed under labels.known in params.yaml
  kwargs: {column: unknown_labels, value_set: [""]}
- type: expect_column_values_to_be_in_set
  description: At least 80% of the files decode
  kwargs: {column: decodes, value_set: [true], mostly: 0.8}
- type: expect_column_values_to_be_in_set
  description: Every file decodes
  severity: warning
  kwargs: {column: decodes, value_set: [true]}
# Signs that the data was misread. reports/<task>/labels.html shows how it was read. Delete a check that does not
# suit your data. The first two look at a sample of up to 300 images.
- type: expect_column_values_to_be_in_set
  description: The images are photographs, not two-valued masks
  severity: warning
  kwargs: {column: looks_like_mask, value_set: [false], mostly: 0.98}
- type: expect_column_values_to_be_between
  description: In most marked images, the regions do not cover nearly everything
  severity: warning
  kwargs: {column: marked_share, max_value: 0.9, mostly: 0.5}
- type: expect_column_values_to_be_in_set
  description: There is no class for every specimen's folder (if they are specimens, use --group folder)
  severity: warning
  kwargs: {column: class_is_a_specimen, value_set: [false]}
