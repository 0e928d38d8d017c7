// Package bucket opens a tenant's object store with that tenant's credentials alone.
// gocloud's own URL openers are not used: they fall back on the manager's environment, files and cloud identity.
package bucket

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// options are the query parameters that each scheme takes.
var options = map[string][]string{
	"s3":     {"endpoint", "region", "use_path_style"},
	"gs":     {"endpoint"},
	"azblob": {"endpoint"},
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9$][A-Za-z0-9._-]{0,254}$`)

// A URL is a folder or a file in an object store.
type URL struct {
	scheme, bucket string
	query          url.Values
	// Path has no slash at either end.
	Path string
	// IsFolder is true if it was written with a slash at its end.
	IsFolder bool
}

// Parse checks a URL. Its errors quote no part that could be a secret.
func Parse(text string) (URL, error) {
	parsed, err := url.Parse(text)
	if err != nil || options[parsed.Scheme] == nil || !namePattern.MatchString(parsed.Host) {
		return URL{}, errors.New("must start with s3://, gs:// or azblob:// and the name of a bucket")
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil || parsed.User != nil {
		return URL{}, errors.New("must hold no credentials, and its options must be name=value, joined by &")
	}
	for name := range query {
		if !slices.Contains(options[parsed.Scheme], name) {
			return URL{}, fmt.Errorf("takes only the options %s", strings.Join(options[parsed.Scheme], ", "))
		}
	}
	if style := query.Get("use_path_style"); !slices.Contains([]string{"", "true", "false"}, style) {
		return URL{}, errors.New("must have true or false for use_path_style")
	}
	if text := query.Get("endpoint"); text != "" {
		endpoint, err := url.Parse(text)
		isHTTP := err == nil && (endpoint.Scheme == "http" || endpoint.Scheme == "https")
		if !isHTTP || endpoint.Host == "" || endpoint.User != nil || strings.ContainsAny(text, "?#") {
			return URL{}, errors.New("must have an endpoint that starts with https:// or http://, with no credentials and no query")
		}
	}
	return URL{
		scheme: parsed.Scheme, bucket: parsed.Host, query: query,
		Path: strings.Trim(path.Clean("/"+parsed.Path), "/"), IsFolder: strings.HasSuffix(parsed.Path, "/"),
	}, nil
}

// Join names something in the folder.
func (u URL) Join(names ...string) URL {
	u.Path = path.Join(append([]string{u.Path}, names...)...)
	u.IsFolder = false
	return u
}

// Endpoint is the server that the options name. It is empty for the cloud's own.
func (u URL) Endpoint() string { return strings.TrimSuffix(u.query.Get("endpoint"), "/") }

// Holds says whether that file lies in this folder, or below it.
func (u URL) Holds(file URL) bool {
	isSameBucket := u.scheme == file.scheme && u.bucket == file.bucket && u.Endpoint() == file.Endpoint()
	return isSameBucket && strings.HasPrefix(file.Path, u.Path+"/")
}

func (u URL) String() string {
	// A query may hold these two as they are, and an endpoint is easier to read so.
	query := strings.NewReplacer("%3A", ":", "%2F", "/").Replace(u.query.Encode())
	return (&url.URL{Scheme: u.scheme, Host: u.bucket, Path: "/" + u.Path, RawQuery: query}).String()
}
