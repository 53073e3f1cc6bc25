name: Detection transforms
axes:
  policy: [hflip, lsj, multiscale, ssd, ssdlite]
  input: [pil, tensor, tv_tensor]
exclude:
  - {device: cuda, input: pil}
files: [transforms_common.py, transforms_v1.py, transforms_targets.py]
tolerance:
  float32: {atol: 0.01}
setup: |
  from transforms_targets import detection_sample, detection_v1, detection_v2
variants:
  stable:
    setup: |
      image, target = detection_sample(input, policy, device, for_v2=False)
      pipeline = detection_v1(policy)
    stmt: pipeline(image, target)
    when: input != "tv_tensor"
  v2:
    setup: |
      image, target = detection_sample(input, policy, device, for_v2=True)
      pipeline = detection_v2(input, policy)
    stmt: pipeline(image, target)
