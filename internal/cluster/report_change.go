package cluster

// ChangeReport is what a node reports of a change that it undoes.
type ChangeReport struct{}
