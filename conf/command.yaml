# What all commands share.
hydra:
  job:
    name: ${hydra.job.config_name}
  job_logging:
    formatters:
      simple:
        format: "%(message)s"
    loggers: # Hugging Face's client would log each request.
      httpx:
        level: WARNING
      httpx2:
        level: WARNING
  help:
    app_name: gnn-${hydra.job.config_name}
    template: |
      ${hydra.help.header}
      Choose a group's option with group=option:

      $APP_CONFIG_GROUPS
      Change any of these with key=value. A null follows from the data. Add -m to sweep over lists.

      $CONFIG
