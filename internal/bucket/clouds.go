package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/aws/aws-sdk-go-v2/aws"
	awscredentials "github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"gocloud.dev/blob/azureblob"
	"gocloud.dev/blob/gcsblob"
	"gocloud.dev/blob/s3blob"
	"gocloud.dev/gcerrors"
	"gocloud.dev/gcp"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
)

func (b *Bucket) openS3(ctx context.Context, client *http.Client, at URL, c Credentials) (err error) {
	if err := c.need("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"); err != nil {
		return err
	}
	// Many stores that speak S3 refuse Amazon's newer checksums. A backup has its own.
	settings := s3.Options{
		HTTPClient: client, Region: cmp.Or(at.query.Get("region"), c.get("AWS_REGION"), "us-east-1"),
		Credentials:                awscredentials.NewStaticCredentialsProvider(c.get("AWS_ACCESS_KEY_ID"), c.get("AWS_SECRET_ACCESS_KEY"), c.get("AWS_SESSION_TOKEN")),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired, ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
		UsePathStyle: at.query.Get("use_path_style") == "true",
		// A bucket with Object Lock takes no upload without a checksum, and every store knows Content-MD5.
		APIOptions: []func(*middleware.Stack) error{addContentMD5},
	}
	if endpoint := at.query.Get("endpoint"); endpoint != "" {
		settings.BaseEndpoint, settings.UsePathStyle = &endpoint, at.query.Get("use_path_style") != "false"
	}
	service := s3.New(settings)
	b.beforeWrite = func(as func(any) bool) error {
		var uploader *transfermanager.Client
		if as(&uploader) {
			*uploader = *transfermanager.New(service, func(o *transfermanager.Options) {
				o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = partSize, partSize, 1
				o.RequestChecksumCalculation = settings.RequestChecksumCalculation
				o.FailTimeout = patience // so that an upload that is given up leaves no parts
			})
		}
		return nil
	}
	b.blobs, err = s3blob.OpenBucket(ctx, service, at.bucket, nil)
	return err
}

func addContentMD5(stack *middleware.Stack) error {
	if stack.ID() != "PutObject" && stack.ID() != "UploadPart" {
		return nil
	}
	return smithyhttp.AddContentChecksumMiddleware(stack)
}

// openGCS takes only a service account's key. Google's other kinds of credential read files or run programs.
func (b *Bucket) openGCS(ctx context.Context, client *http.Client, at URL, c Credentials) error {
	account, err := google.JWTConfigFromJSON(c["credentials.json"], "https://www.googleapis.com/auth/devstorage.read_write")
	if err != nil {
		return errors.New("its credentials.json must be a service account's key")
	}
	signed := *client
	signed.Transport = &oauth2.Transport{Base: client.Transport, Source: account.TokenSource(context.WithValue(ctx, oauth2.HTTPClient, client))}
	// The client signs. Without this option, the library would look for the manager's own identity besides.
	settings := &gcsblob.Options{ClientOptions: []option.ClientOption{option.WithoutAuthentication()}}
	if endpoint := at.query.Get("endpoint"); endpoint != "" {
		settings.ClientOptions = append(settings.ClientOptions, option.WithEndpoint(strings.TrimSuffix(endpoint, "/")+"/storage/v1/"))
	}
	b.blobs, err = gcsblob.OpenBucket(ctx, &gcp.HTTPClient{Client: signed}, at.bucket, settings)
	return err
}

func (b *Bucket) openAzure(ctx context.Context, client *http.Client, at URL, c Credentials) error {
	if err := c.need("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_KEY"); err != nil {
		return err
	}
	key, err := container.NewSharedKeyCredential(c.get("AZURE_STORAGE_ACCOUNT"), c.get("AZURE_STORAGE_KEY"))
	if err != nil || !namePattern.MatchString(key.AccountName()) {
		return errors.New("its AZURE_STORAGE_ACCOUNT must be a name, and its AZURE_STORAGE_KEY base64")
	}
	endpoint := cmp.Or(strings.TrimSuffix(at.query.Get("endpoint"), "/"), "https://"+key.AccountName()+".blob.core.windows.net")
	service, err := container.NewClientWithSharedKeyCredential(endpoint+"/"+at.bucket, key, &container.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: client}})
	if err != nil {
		return err
	}
	b.blobs, err = azureblob.OpenBucket(ctx, service, nil)
	return err
}

// isNotFound is true only if the store has said that there is no such file.
// gocloud also takes a refusal by Google, a redirect by S3 and a name that does not resolve for that.
func isNotFound(err error) bool {
	if gcerrors.Code(err) != gcerrors.NotFound {
		return false
	}
	_, isUnsent := errors.AsType[*url.Error](err)
	status := statusOf(err)
	return !isUnsent && (status == 0 || status == http.StatusNotFound)
}

// statusOf is that of the store's reply. It is zero if the error has none.
func statusOf(err error) int {
	if refusal, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return refusal.StatusCode
	}
	if refusal, ok := errors.AsType[*googleapi.Error](err); ok {
		return refusal.Code
	}
	if refusal, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return refusal.HTTPStatusCode()
	}
	return 0
}

// Advice says what usually mends a failure. It is empty if nothing is usual.
func Advice(err error) string {
	switch statusOf(err) {
	case http.StatusForbidden:
		return "Check the credentials, and that they may get, put, list and delete there."
	case http.StatusMovedPermanently:
		return "Check the option region."
	default:
		return ""
	}
}

// Describe leaves out the body of a reply, since a user chooses the address, and what differs between two tries.
func Describe(err error) string {
	if refusal, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return fmt.Sprintf("it answers %d %.60s", refusal.StatusCode, refusal.ErrorCode)
	}
	if refusal, ok := errors.AsType[*googleapi.Error](err); ok {
		return fmt.Sprintf("it answers %d %s", refusal.Code, http.StatusText(refusal.Code))
	}
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return fmt.Sprintf("the request for a token is answered with %d", refusal.Response.StatusCode)
	}
	if refusal, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && refusal.HTTPStatusCode() != 0 {
		var code string
		if named, ok := errors.AsType[smithy.APIError](err); ok {
			code = named.ErrorCode()
		}
		return fmt.Sprintf("it answers %d %.60s", refusal.HTTPStatusCode(), code)
	}
	return fmt.Sprintf("%.600s", perRequest.ReplaceAllString(err.Error(), ""))
}

// perRequest is the local port in a network error.
var perRequest = regexp.MustCompile(`[\d.]+:\d+->`)
