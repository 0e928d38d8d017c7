package datastore

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"strings"
)

// A certificate logs in by its common name, at every store that trusts its CA, and it outlives its claim.
// So an etcd's login follows from the tenant's key: no one can get a certificate for another's, now or ahead of time.

// DerivedLogin is the tenant's user, a dot, and 100 bits that follow from its keys. No name that a user may choose has a dot.
func (t Tenant) DerivedLogin() string {
	const longestName = 64 // that of a common name
	return t.userWithEnding("etcd login", longestName, 20)
}

// SQLLogin is the tenant's user until its login is rotated. Each later one is another user, since old and new pods must both get in for a while.
// Its ending is shorter than a DerivedLogin's, so that its certificate opens no etcd.
func (t Tenant) SQLLogin() string {
	const longestName = 32 // in MySQL
	if len(t.LoginKey) == 0 {
		return t.User
	}
	return t.userWithEnding("SQL user", longestName, 12)
}

func (t Tenant) userWithEnding(purpose string, longestName, endingLength int) string {
	ending := "." + strings.ToLower(base32.StdEncoding.EncodeToString(t.Derive(purpose))[:endingLength])
	return t.User[:min(len(t.User), longestName-len(ending))] + ending
}

// Derive gives a secret for that purpose. It follows from the tenant's keys, so it is the same after a move.
func (t Tenant) Derive(purpose string) []byte {
	mac := hmac.New(sha256.New, t.Key)
	mac.Write([]byte(purpose))
	mac.Write(t.LoginKey)
	return mac.Sum(nil)
}

// login is the name of the one that has been granted. In format 1, that is the user's.
func (c claim) login() string { return cmp.Or(c.Login, c.User) }

// revoke removes those logins. An empty name stands for none.
func (l *Ledger) revoke(ctx context.Context, logins ...string) error {
	for _, login := range logins {
		if login == "" {
			continue
		}
		if err := l.backend.Revoke(ctx, login); err != nil {
			return err
		}
	}
	return nil
}

// RetireFormerLogin implements Claims.
func (l *Ledger) RetireFormerLogin(ctx context.Context, tenant Tenant) error {
	isDue := func(held claim) bool { return held.FormerLogin != "" && held.Holder == holderOf(tenant) }
	hasFormer := false
	err := l.with(ctx, tenant.Schema, func(_ context.Context, _ Entry, held claim) error {
		hasFormer = isDue(held)
		return nil
	})
	if !hasFormer {
		return err
	}
	return l.inTurn(ctx, func() error {
		return l.with(ctx, tenant.Schema, func(ctx context.Context, entry Entry, held claim) error {
			if !isDue(held) {
				return nil
			}
			if err := l.revoke(ctx, held.FormerLogin); err != nil {
				return err
			}
			held.FormerLogin = ""
			_, err := l.write(ctx, entry, held)
			return err
		})
	})
}

// UserOf is the user that the tenant's own claim here has, if it has one.
func (l *Ledger) UserOf(ctx context.Context, tenant Tenant) (user string, err error) {
	err = l.with(ctx, tenant.Schema, func(_ context.Context, _ Entry, have claim) error {
		if have.belongsTo(tenant) {
			user = have.User
		}
		return nil
	})
	return user, err
}

// EachLogin changes each login that has been granted. Each change takes its turn, so that it meets no other.
func (l *Ledger) EachLogin(ctx context.Context, change func(ctx context.Context, user string) error) error {
	tenants, err := l.Tenants(ctx)
	for schema := range tenants {
		err = errors.Join(err, l.inTurn(ctx, func() error {
			return l.with(ctx, schema, func(ctx context.Context, _ Entry, held claim) error {
				if held.Stage != granted {
					return nil
				}
				return change(ctx, held.login())
			})
		}))
	}
	return err
}
