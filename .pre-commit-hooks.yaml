- id: torchlint
  name: torchlint
  description: Checks the changed Python files for silent PyTorch bugs.
  entry: torchlint check --force-exclude
  language: python
  types: [python]
  # One process parses the helpers that the files share only once.
  require_serial: true

- id: torchlint-project
  name: torchlint (whole project)
  description: Checks the whole project, since editing a helper can create a finding in an unchanged caller.
  entry: torchlint check
  language: python
  types: [python]
  pass_filenames: false
