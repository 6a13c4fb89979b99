// Package ship tests what goes out with quorate: the packages, the chart, the
// alerts and the dashboard. Its tests need Debian, and are behind the build tag
// cluster.
package ship
