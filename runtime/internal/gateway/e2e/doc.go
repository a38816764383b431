// Package e2e tests the gateway with real guests and real clients.
package e2e
