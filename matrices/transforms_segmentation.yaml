name: Segmentation transforms
axes:
  input: [pil, tensor, tv_tensor]
exclude:
  - {device: cuda, input: pil}
files: [transforms_common.py, transforms_v1.py, transforms_targets.py]
tolerance:
  float32: {atol: 0.04}  # two levels of 255, after Normalize
setup: |
  from transforms_targets import segmentation_sample, segmentation_v1, segmentation_v2
variants:
  stable:
    setup: |
      image, target = segmentation_sample(input, device, for_v2=False)
      pipeline = segmentation_v1()
    stmt: pipeline(image, target)
    when: input != "tv_tensor"
  v2:
    setup: |
      image, target = segmentation_sample(input, device, for_v2=True)
      pipeline = segmentation_v2(input)
    stmt: pipeline(image, target)
