# What the commands that use a finished run share. They leave no folder or log of their own.
defaults:
  - command
  - _self_
  - override /hydra/job_logging: stdout

hydra:
  run:
    dir: .
  output_subdir: null
  help:
    template: |
      ${hydra.help.header}
      Set any of these with key=value:

      $CONFIG
