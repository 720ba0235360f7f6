// Package conformance tests the simulator, and flotilla's assumptions, against third-party references:
// DigitalOcean's OpenAPI spec, its Terraform provider, and the real API.
package conformance
