# For Cluster API's own Tilt set-up: add this checkout to provider_repos, and hangar to enable_providers.
name: hangar
config:
  image: localhost/hangar
  label: Hangar
  live_reload_deps: [main.go, go.mod, go.sum, api, controllers, internal]
