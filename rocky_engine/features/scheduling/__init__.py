"""When pipelines run, and what changed since a sensor last looked.

`config`, `cron` and `demand` decide what is due, for Dagster and for `rocky tick` alike. `tick`
runs it without Dagster, through `claiming` and `launcher`, and `spool` queues webhooks for either.
`drafts`, `edits`, `sources`, `incidents` and `outside_runs` answer Dagster's sensors.
"""
