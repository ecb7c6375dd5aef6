"""The workbench: a local web app that trains the registered learners and acts on their runs.

`server` listens, `auth` rejects foreign requests, and `app` joins the `routes`, one module for each
job. `forms` derives a form from any config, and `jobs` hands an order to a warm `worker` process.
`workspace` is the only way to a file.
"""
